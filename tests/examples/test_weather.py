"""The weather example, installed and enabled as a user would, against a server that answers as Open-Meteo does."""

from sites import reply, site
from support import ROOT, refusal, value

UNITS = {"temperature_2m": "°C", "relative_humidity_2m": "%", "wind_speed_10m": "km/h", "weather_code": "wmo code"}
DAILY = {"temperature_2m_min": "°C", "temperature_2m_max": "°C", "precipitation_sum": "mm", "weather_code": "wmo code"}


def forecast(request):
    query = request.query
    days = [f"2026-03-{day + 1:02}" for day in range(int(query["forecast_days"]))]
    current, daily = query["current"].split(","), query["daily"].split(",")
    return reply(
        {
            "latitude": float(query["latitude"]),
            "longitude": float(query["longitude"]),
            "timezone": "America/Lima" if query["timezone"] == "auto" else "GMT",
            "current_units": {"time": "iso8601", "interval": "seconds"} | {name: UNITS[name] for name in current},
            "current": {"time": "2026-03-01T09:15", "interval": 900} | dict.fromkeys(current, 3),
            "daily_units": {"time": "iso8601"} | {name: DAILY[name] for name in daily},
            "daily": {"time": days} | {name: [2] * len(days) for name in daily},
        }
    )


def test_weather(project):
    server, lima = project.enter_context(site()), {"latitude": -12.05, "longitude": -77.04}
    host = project.host({})
    host.install(ROOT / "examples/weather")
    host.enable("weather")
    assert 'add "api.open-meteo.com:443"' in refusal(host.call("weather_forecast", lima), "denied")

    project.policy({"weather": {"hosts": {"allow": [server.place]}, "config": {"url": f"{server.url}/v1/forecast"}}})
    host.reload()
    server.routes["/v1/forecast"] = forecast
    answer = value(host.call("weather_forecast", lima | {"days": 2}))
    assert (answer["timezone"], answer["daily"]["time"]) == ("America/Lima", ["2026-03-01", "2026-03-02"])
    assert (answer["current"]["temperature_2m"], answer["current_units"]["temperature_2m"]) == (3, "°C")
    assert {name: float(server.requests[0].query[name]) for name in lima} == lima
    assert "2026-03-01T09:15" in value(host.health("weather"))
    refusal(host.call("weather_forecast", lima | {"latitude": 91}), "invalid_arguments")

    for status, reason, code in (
        (429, "Minutely API request limit exceeded. Please try again in one minute.", "rate_limited"),
        (400, "No data is available for this location", "tool_error"),
        (503, "The service is overloaded", "unavailable"),
    ):
        server.routes["/v1/forecast"] = reply({"error": True, "reason": reason}, status=status)
        assert reason in refusal(host.call("weather_forecast", lima), code)
    assert not host.health("weather").ok
