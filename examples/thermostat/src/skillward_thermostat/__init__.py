"""A skill with settings, a logger, state that lasts, and a paged listing."""

import logging

from pydantic import BaseModel, Field

from skillward import Context, Page, SkillError, skill, tool


class Settings(BaseModel):
    comfort: float = Field(24, ge=16, le=30, description="The temperature to aim for, in Celsius.")


@skill("thermostat", purpose="Advise on heating and cooling.", guardrails=["Never advise below 16 °C."])
class Thermostat:
    """Recommends a target, and remembers each user's readings."""

    def __init__(self, config: Settings, log: logging.Logger) -> None:
        self.config = config
        self.log = log

    @tool
    def recommend(self, temperature: float, ctx: Context) -> float:
        """Recommend a target temperature.

        Args:
            temperature: The room's temperature in Celsius.
        """
        if not -50 <= temperature <= 60:
            raise SkillError(f"{temperature} is no room's temperature; is it in Fahrenheit?", "implausible")
        self.log.info("reading of %s °C", temperature)
        with (ctx.state_dir / "readings").open("a") as readings:
            print(temperature, file=readings)
        return self.config.comfort

    @tool
    def history(self, ctx: Context, cursor: str | None = None) -> Page[float]:
        """List the temperatures that this user has reported, oldest first.

        Args:
            cursor: The `next_cursor` of the page before.
        """
        readings = ctx.state_dir / "readings"
        return Page.of(map(float, readings.read_text().split()) if readings.exists() else [], cursor)
