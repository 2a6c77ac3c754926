"""The routes. They parse requests and shape responses, and leave decisions to lower layers."""
