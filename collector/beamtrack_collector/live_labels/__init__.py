"""Labels from poses that a robot sends during the drive, in place of a bag afterwards."""
