"""`example-importance`: by representation (knn, simplex) and by loss (influence, leave-one-out, tracin)."""
