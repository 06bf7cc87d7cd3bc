"""What users pass in, checked and turned into arrays and datasets."""
