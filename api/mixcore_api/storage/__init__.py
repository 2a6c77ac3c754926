"""The ownership and the upkeep of the storage folder."""
