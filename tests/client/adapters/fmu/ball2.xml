<?xml version="1.0" encoding="UTF-8"?>
<fmiModelDescription fmiVersion="2.0" modelName="ball" guid="ball" numberOfEventIndicators="1">
  <ModelExchange modelIdentifier="ball"/>
  <DefaultExperiment tolerance="1e-8"/>
  <ModelVariables>
    <ScalarVariable name="time" valueReference="0" causality="independent"><Real/></ScalarVariable>
    <ScalarVariable name="thrust" valueReference="1" causality="input" variability="discrete"><Real start="0" min="0" max="20"/></ScalarVariable>
    <ScalarVariable name="height" valueReference="2" causality="output" initial="exact"><Real start="5"/></ScalarVariable>
    <ScalarVariable name="speed" valueReference="3" causality="output" initial="exact"><Real start="0" derivative="3"/></ScalarVariable>
    <ScalarVariable name="acceleration" valueReference="4"><Real derivative="4"/></ScalarVariable>
    <ScalarVariable name="bounce" valueReference="5" causality="parameter" variability="fixed"><Real start="0.5"/></ScalarVariable>
    <ScalarVariable name="ceiling" valueReference="6" causality="parameter" variability="fixed"><Real start="1e9"/></ScalarVariable>
    <ScalarVariable name="ticks" valueReference="7" causality="output" variability="discrete"><Real/></ScalarVariable>
    <ScalarVariable name="last_tick" valueReference="8" causality="parameter" variability="fixed"><Real start="1e9"/></ScalarVariable>
  </ModelVariables>
  <ModelStructure>
    <Outputs><Unknown index="3"/><Unknown index="4"/><Unknown index="8"/></Outputs>
    <Derivatives><Unknown index="4"/><Unknown index="5"/></Derivatives>
  </ModelStructure>
</fmiModelDescription>
