"""The HTTP interface: authentication, limits, routes and the dashboard."""
