"""The report's sections on a user's own model. It may import all of `report` but `page`."""
