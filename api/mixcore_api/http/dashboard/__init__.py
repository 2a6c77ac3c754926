"""The pages for a browser, and signing in to them."""
