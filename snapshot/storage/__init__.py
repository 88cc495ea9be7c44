"""The one door to disks and object stores."""
