"""The radio's firmware: its image format, our patch, and installing an image on routers."""
