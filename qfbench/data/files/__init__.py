"""From bytes to lines, for `download` and `import` alike: unpacking, line ends and LIBSVM."""
