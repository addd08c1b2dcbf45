version: 1
name: Lobby thermostat
commands:
  set_target:
    description: Set the temperature that the lobby is heated or cooled to.
    topic: building/lobby/set/target
    parameters:
      celsius: {type: number, minimum: 16, maximum: 28, unit: °C}
state:
  temperature: {topic: building/lobby/status, field: temperature, unit: °C}
  target: {topic: building/lobby/status, field: target, unit: °C}
events:
  reached: {topic: building/lobby/reached, description: The room has reached its target.}
