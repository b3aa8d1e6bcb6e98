# Stands in for sims/godot/arena.gd. It shows (agent, episode, tick, the action that it holds).
extends Node2D

var needs_reset := false
var _settings: Dictionary
var _episode := 0
var _tick := 0
var _action := {}
var _reward := 0.0
var _done := false


func _ready():
	_settings = get_parent().arguments


func _is_seer() -> bool:
	return _settings.has("seers") and get_index() % 2 == 1


func get_policy_name() -> String:
	return "seer" if _is_seer() else "walker"


func get_obs_space() -> Dictionary:
	var space := {"obs": {"space": "box", "size": [4]}}
	if _is_seer():
		space["camera_2d"] = {"space": "box", "size": [3, 2, 5]}
		space["gear"] = {"space": "discrete", "size": 3}
	return space


func get_action_space() -> Dictionary:
	var steer := {"action_type": "continuous", "size": 1}
	if _is_seer():
		return {"steer": steer, "gear": {"action_type": "discrete", "size": 3}}
	return {"steer": steer, "brake": {"action_type": "continuous", "size": 2}}


func get_obs() -> Dictionary:
	var seen := {"obs": [get_index(), _episode, _tick, _action.get("steer", [0])[0]]}
	if _is_seer():
		var image := Image.new()
		image.create(5, 2, false, Image.FORMAT_RGB8)
		image.lock()
		image.set_pixel(4, 0, Color(0, 1, 0))
		image.unlock()
		seen["camera_2d"] = image.get_data().hex_encode()
		seen["gear"] = _action.get("gear", 0)
	if _settings.has("nan") and _episode > 2:
		seen.obs[3] = NAN
	return seen


func get_info() -> Dictionary:
	return {"is_success": true} if _done else {}


func set_action(action: Dictionary):
	_action = action


func take_reward() -> float:
	var reward := _reward
	_reward = 0.0
	return reward


func take_done() -> bool:
	var done := _done
	_done = false
	return done


func _physics_process(_delta):
	if needs_reset:
		return _reset()
	_tick += 1
	_reward += 1
	if _tick >= int(_settings.get("ticks", 14 + (_episode + get_index()) % 7)):
		_done = _settings.get("resets") != "silently"
		needs_reset = true
		if _settings.get("resets") == "at_once":
			_reset()
	if _settings.has("quits") and _episode > 2:
		OS.exit_code = 3
		get_tree().quit()


func _reset():
	needs_reset = false
	_episode += 1
	_tick = 0
