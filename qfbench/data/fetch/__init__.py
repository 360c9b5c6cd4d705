"""Getting public data sets: cards, OpenML, and the transfer of their files."""
