"""A table that is too wide is shrunk or centred, of which TeX does not complain. So measure it."""

import re

MEASURING = r"\newcommand{\qfbenchfit}[1]{\sbox0{#1}\typeout{WIDTH \the\wd0}\makebox[0pt]{#1}}"
WIDEST = 560  # points, of the 597 that a sheet of A4 has


def widths_in(log):
    return [float(width) for width in re.findall(r"WIDTH ([\d.]+)pt", log)]
