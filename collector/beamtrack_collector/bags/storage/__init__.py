"""The raw messages of chosen topics, with one module for each format of bag file.

The readers follow the files' own indexes, so that Python never steps through scans or images.
The libraries' message loops do, and take seconds longer on a bag of a few hours.
"""
