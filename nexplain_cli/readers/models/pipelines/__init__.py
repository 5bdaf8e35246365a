"""What scikit-learn pipelines are made of, whether they were exported or are live."""
