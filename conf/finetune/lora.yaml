mode: lora
