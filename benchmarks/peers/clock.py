"""Counts a peer's samples after its first steps."""

import time


class Clock:
    def __init__(self, untimed_steps: int = 4) -> None:
        self.untimed_steps, self.steps, self.samples = untimed_steps, 0, 0

    def tick(self, samples: int) -> None:
        self.steps, self.ended = self.steps + 1, time.time()
        if self.steps == 1:
            self.first_step = self.ended
        if self.steps <= self.untimed_steps:
            self.began = self.ended
        else:
            self.samples += samples

    @property
    def figures(self) -> dict[str, float]:
        return {"speed": self.samples / (self.ended - self.began), "first_step": self.first_step}
