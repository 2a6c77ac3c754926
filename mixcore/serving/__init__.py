"""The process beside the API that handles predictions, previews, exports and evaluations."""
