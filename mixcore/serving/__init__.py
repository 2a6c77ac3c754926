"""The process beside the API that handlers predictions, previews and exports."""
