"""XMLBIF 0.3, and the older dialect of JavaBayes."""
