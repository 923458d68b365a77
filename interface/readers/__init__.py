"""Users' CSV, xlsx and Parquet tables, in chunks. It may import `analysis` and `models`."""
