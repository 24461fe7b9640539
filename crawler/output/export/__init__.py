"""Getting a job's items out."""
