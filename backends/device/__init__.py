"""What the back ends for devices share: the host program, and a kernel's arguments and indices."""
