"""The commands `lowerdeck` (`cli`) and `lowerdeck-opt` (`opt`), what they share, and the plug-in for `xdsl-opt`."""
