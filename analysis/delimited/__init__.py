"""The one reader of CSV and other delimited text, for tables and draws. It may import `models`."""
