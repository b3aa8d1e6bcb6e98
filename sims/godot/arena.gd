# A ball falls. The player must move a basket under it, and open the lid unless it is a bomb.
extends Node2D

const FALL := 1.0 / 36
const SPEED := 0.08
const REACH := 0.3

var needs_reset := true
var _ball := Vector2()
var _is_bomb := false
var _basket := 0.0
var _move := 0.0
var _is_open := false
var _reward := 0.0
var _done := false
var _success := false


func get_policy_name() -> String:
	return "shared_policy"


func get_obs_space() -> Dictionary:
	return {"obs": {"space": "box", "size": [3]}}


func get_action_space() -> Dictionary:
	return {
		"move": {"action_type": "continuous", "size": 1},
		"lid": {"action_type": "discrete", "size": 2},
	}


func get_obs() -> Dictionary:
	return {"obs": [_ball.x - _basket, _ball.y, float(_is_bomb)]}


func get_info() -> Dictionary:
	return {"is_success": _success} if _done else {}


func set_action(action: Dictionary):
	_move = action.move[0]
	_is_open = action.lid == 1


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
		needs_reset = false
		_ball = Vector2(rand_range(-1, 1), 0)
		_is_bomb = randf() < 0.5
		_basket = 0.0
		_move = 0.0
		return
	_basket = clamp(_basket + SPEED * _move, -1, 1)
	_ball.y += FALL
	if _ball.y >= 1:
		var is_under := abs(_ball.x - _basket) < REACH
		var lid_is_right := _is_open != _is_bomb
		_success = is_under and lid_is_right
		_reward += (float(is_under) + float(lid_is_right)) / 2
		_done = true
		needs_reset = true
	update()


func _draw():
	draw_circle(_ball * Vector2(50, 100), 5, Color.red if _is_bomb else Color.yellow)
	var basket := Rect2((_basket - REACH) * 50, 100, REACH * 100, 8)
	draw_rect(basket, Color.white if _is_open else Color.gray)
