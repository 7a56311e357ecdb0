"""The dimensions of Anderson et al.'s Visual Genome network, which both engines build."""

OBJECTS = 1600  # classes, without the background
ATTRIBUTES = 400  # likewise
PIXEL_MEAN = (102.9801, 115.9465, 122.7717)  # blue, green and red, from 0 to 255
SHORT_SIDE = 600
LONG_SIDE = 1000
ANCHOR_SIZES = (64, 128, 256, 512)
RPN_WIDTH = 512
CANDIDATES = 6000  # boxes before the RPN's suppression
PROPOSALS = 300  # and after it
