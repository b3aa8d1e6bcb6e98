<?xml version="1.0" encoding="UTF-8"?>
<fmiModelDescription fmiVersion="3.0" modelName="plant" instantiationToken="plant">
  <CoSimulation modelIdentifier="plant" canHandleVariableCommunicationStepSize="true"/>
  <UnitDefinitions><Unit name="m"/></UnitDefinitions>
  <TypeDefinitions>
    <EnumerationType name="Mode">
      <Item name="slow" value="1"/><Item name="boost" value="10"/><Item name="fast" value="2"/>
    </EnumerationType>
  </TypeDefinitions>
  <LogCategories><Category name="logCalls"/><Category name="logStatusError"/></LogCategories>
  <ModelVariables>
    <Float64 name="time" valueReference="0" causality="independent"/>
    <Float64 name="u" valueReference="1" causality="input" start="0 0" min="-2" max="2">
      <Dimension start="2"/>
    </Float64>
    <Float64 name="push" valueReference="2" causality="input" start="0"/>
    <Float64 name="x" valueReference="3" unit="m" causality="output" initial="exact" start="0 0">
      <Dimension start="2"/>
      <Alias name="cart.position[1, :]"/>
    </Float64>
    <Float64 name="end_at" valueReference="4" causality="parameter" start="1e9"/>
    <Float64 name="break_at" valueReference="5" causality="parameter" start="1e9"/>
    <Int32 name="gear" valueReference="6" causality="parameter" variability="tunable" start="1" min="1" max="3"/>
    <Boolean name="on" valueReference="7" causality="input" start="true"/>
    <Int32 name="fault" valueReference="8" causality="parameter" start="0"/>
    <Enumeration name="mode" valueReference="9" causality="input" declaredType="Mode" start="1"/>
    <Int32 name="steps" valueReference="10" causality="output"/>
    <String name="label" valueReference="11" causality="parameter"><Start value=""/></String>
    <Int32 name="letters" valueReference="12" causality="output"/>
  </ModelVariables>
  <ModelStructure>
    <Output valueReference="3"/>
    <Output valueReference="10"/>
    <Output valueReference="12"/>
    <InitialUnknown valueReference="10"/>
    <InitialUnknown valueReference="12"/>
  </ModelStructure>
</fmiModelDescription>
