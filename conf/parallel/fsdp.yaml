layout: fsdp
