"""Turns PaddlePaddle's dynamic graphs into events. Imported only once the user's code has imported Paddle."""
