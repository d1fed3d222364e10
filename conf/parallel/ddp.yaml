# Every rank holds the whole model.
layout: ddp
