"""The dimensions of Anderson et al.'s Visual Genome network, which both engines build."""

OBJECTS, ATTRIBUTES = 1600, 400  # classes, without the background
PIXEL_MEAN = (102.9801, 115.9465, 122.7717)  # blue, green and red, from 0 to 255
SHORT_SIDE, LONG_SIDE = 600, 1000
ANCHOR_SIZES = (64, 128, 256, 512)
RPN_WIDTH = 512
CANDIDATES, PROPOSALS = 6000, 300  # boxes before and after the RPN's suppression
