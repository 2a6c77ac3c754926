"""The process beside the API that handles predictions, previews and exports."""
