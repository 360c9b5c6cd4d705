"""From a file to named columns of cells. Nothing here decides what a cell means."""
