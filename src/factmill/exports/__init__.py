"""Selection of the stored facts as flat rows, and their export file formats."""
