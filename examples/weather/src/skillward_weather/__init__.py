"""A skill that asks for one host, and calls one web service."""

from typing import Annotated, Any

from pydantic import BaseModel, Field

from skillward import Context, SkillError, skill, tool

Latitude, Longitude = Annotated[float, Field(ge=-90, le=90)], Annotated[float, Field(ge=-180, le=180)]
Days = Annotated[int, Field(ge=1, le=16)]
VARIABLES = {
    "current": "temperature_2m,relative_humidity_2m,wind_speed_10m,weather_code",
    "daily": "temperature_2m_min,temperature_2m_max,precipitation_sum,weather_code",
}


class Settings(BaseModel):
    url: str = "https://api.open-meteo.com/v1/forecast"


@skill("weather", purpose="Tell the weather, from Open-Meteo.", needs={"hosts": {"allow": ["api.open-meteo.com:443"]}})
class Weather:
    def __init__(self, config: Settings) -> None:
        self.config = config

    @tool
    def forecast(self, latitude: Latitude, longitude: Longitude, ctx: Context, days: Days = 3) -> dict[str, Any]:
        """Get the weather at a place, now and for each day from today, in its local time, with WMO weather codes.

        South and west are negative. If you are rate limited, wait as long as the message says.
        """
        place = {"latitude": latitude, "longitude": longitude, "timezone": "auto"}
        response = ctx.http.get(self.config.url, params={**place, **VARIABLES, "forecast_days": days})
        if not response.is_success:
            code = {400: "tool_error", 429: "rate_limited"}.get(response.status_code, "unavailable")
            raise SkillError(f"Open-Meteo answered {response.status_code}: {response.text[:300]}", code)
        answer = response.json()
        return {key: answer[key] for key in ("timezone", "current", "current_units", "daily", "daily_units")}

    def health(self, ctx: Context) -> str:
        return f"Open-Meteo answered, for {self.forecast(51.5, 0, ctx, days=1)['current']['time']} in Greenwich"
