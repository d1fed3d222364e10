layout: ddp
