<?xml version="1.0" encoding="UTF-8"?>
<fmiModelDescription fmiVersion="3.0" modelName="ball" instantiationToken="ball">
  <ModelExchange modelIdentifier="ball" needsCompletedIntegratorStep="true"/>
  <DefaultExperiment tolerance="1e-8"/>
  <ModelVariables>
    <Float64 name="time" valueReference="0" causality="independent"/>
    <Float64 name="thrust" valueReference="1" causality="input" variability="discrete" start="0" min="0" max="20"/>
    <Float64 name="height" valueReference="2" causality="output" initial="exact" start="5"/>
    <Float64 name="speed" valueReference="3" causality="output" initial="exact" start="0" derivative="2"/>
    <Float64 name="acceleration" valueReference="4" derivative="3"/>
    <Float64 name="bounce" valueReference="5" causality="parameter" start="0.5"/>
    <Float64 name="ceiling" valueReference="6" causality="parameter" start="1e9"/>
    <Float64 name="ticks" valueReference="7" causality="output" variability="discrete"/>
    <Float64 name="last_tick" valueReference="8" causality="parameter" start="1e9"/>
  </ModelVariables>
  <ModelStructure>
    <Output valueReference="2"/>
    <Output valueReference="3"/>
    <Output valueReference="7"/>
    <ContinuousStateDerivative valueReference="3"/>
    <ContinuousStateDerivative valueReference="4"/>
    <EventIndicator valueReference="2"/>
  </ModelStructure>
</fmiModelDescription>
