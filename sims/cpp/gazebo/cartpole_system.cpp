// A Gazebo system that embeds the client. Put it in a model with the joints "slider" and "hinge".
#include <atomic>
#include <bridge_client/bridge_client.hpp>
#include <cmath>
#include <gz/plugin/Register.hh>
#include <gz/sim/EventManager.hh>
#include <gz/sim/Events.hh>
#include <gz/sim/Joint.hh>
#include <gz/sim/Model.hh>
#include <gz/sim/System.hh>
#include <iostream>
#include <random>

namespace bridge = bridge_client;
namespace sim = gz::sim;

class CartPoleSystem : public sim::System,
                       public sim::ISystemConfigure,
                       public sim::ISystemPreUpdate,
                       public sim::ISystemReset {
 public:
  void Configure(const sim::Entity& entity, const std::shared_ptr<const sdf::Element>&,
                 sim::EntityComponentManager& ecm, sim::EventManager& events) override {
    const sim::Model model(entity);
    slider_ = sim::Joint(model.JointByName(ecm, "slider"));
    hinge_ = sim::Joint(model.JointByName(ecm, "hinge"));
    if (!slider_.Valid(ecm) || !hinge_.Valid(ecm)) fail("The model needs a slider and a hinge.");
    events_ = &events;
    // Ctrl-C must end a wait for the server too.
    on_stop_ = events.Connect<sim::events::Stop>([this] { stopping_ = true; });
  }

  // Physics waits while this runs, so the simulator and the trainer are in lockstep.
  void PreUpdate(const sim::UpdateInfo& info, sim::EntityComponentManager& ecm) override {
    if (info.paused || stopping_) return;
    try {
      if (episode_ && ticks_++ % ticks_per_step == 0) step(ecm);
      if (!episode_) return start(ecm);
      slider_.SetForce(ecm, {force_});  // A force lasts for one tick.
    } catch (const bridge::EpisodeAborted&) {
      episode_.reset();
    } catch (const bridge::ServerStopped&) {
      events_->Emit<sim::events::Stop>();
    } catch (const bridge::BridgeError& error) {
      if (!stopping_) fail(error.what());
    }
  }

  // Without this, Gazebo destroys the system at each world reset, and its connection with it.
  void Reset(const sim::UpdateInfo&, sim::EntityComponentManager&) override { episode_.reset(); }

 private:
  static constexpr int ticks_per_step = 5, horizon = 500;

  // Gazebo would run on without a system that throws or gives up, and exit with 0.
  [[noreturn]] static void fail(const std::string& reason) {
    std::cerr << "CartPoleSystem: " << reason << std::endl;
    std::_Exit(1);
  }

  // The joints show their new state one tick later, which is when the first step comes.
  void start(sim::EntityComponentManager& ecm) {
    if (!client_) {
      bridge::Options options;
      options.observation_space = bridge::Space::box(-INFINITY, INFINITY, {4});
      options.action_space = bridge::Space::box(-10, 10, {1});
      options.interrupted = [this] { return stopping_.load(); };
      client_ = bridge::connect(options);
    }
    episode_ = client_->start_episode();
    if (episode_->seed()) random_.seed(*episode_->seed());
    std::uniform_real_distribution<double> near_zero(-0.05, 0.05);
    for (sim::Joint* joint : {&slider_, &hinge_}) {
      joint->EnablePositionCheck(ecm);
      joint->EnableVelocityCheck(ecm);
      joint->ResetPosition(ecm, {near_zero(random_)});
      joint->ResetVelocity(ecm, {0.0});
    }
    ticks_ = steps_ = 0;
  }

  void step(const sim::EntityComponentManager& ecm) {
    const double position = slider_.Position(ecm)->at(0), angle = hinge_.Position(ecm)->at(0);
    const bridge::Value observation{position, angle, slider_.Velocity(ecm)->at(0),
                                    hinge_.Velocity(ecm)->at(0)};
    const double reward = steps_ > 0;
    const bool fell = std::fabs(position) > 2.4 || std::fabs(angle) > 0.21;
    if (fell || steps_++ == horizon) {
      episode_->end(observation, reward, bridge::Terminated(fell));
      episode_.reset();
    } else {
      force_ = episode_->act(observation, reward).as<double>();
    }
  }

  sim::Joint slider_, hinge_;
  sim::EventManager* events_ = nullptr;
  std::atomic<bool> stopping_{false};
  gz::common::ConnectionPtr on_stop_;
  std::optional<bridge::Client> client_;
  std::optional<bridge::Episode> episode_;
  std::mt19937_64 random_{std::random_device{}()};
  int ticks_ = 0, steps_ = 0;
  double force_ = 0;
};

GZ_ADD_PLUGIN(CartPoleSystem, sim::System, sim::ISystemConfigure, sim::ISystemPreUpdate,
              sim::ISystemReset)
