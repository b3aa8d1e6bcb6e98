#include "transport/stream.hpp"

#include <grpc/grpc.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/support/channel_arguments.h>

#include <mutex>

namespace bridge_client::detail {
namespace {

std::shared_ptr<grpc::Channel> open_channel(const Endpoint& endpoint) {
  // Otherwise gRPC would shut down and start up again at each dial.
  static std::once_flag started;
  std::call_once(started, grpc_init);

  grpc::ChannelArguments arguments;
  // The server's limit governs, and the client checks it before it sends.
  arguments.SetMaxSendMessageSize(-1);
  arguments.SetMaxReceiveMessageSize(-1);
  // A proxy that is meant for the web would swallow the stream, even on loopback.
  arguments.SetInt("grpc.enable_http_proxy", 0);
  // Shared subchannels would make a fresh channel sit out an earlier one's back-off.
  arguments.SetInt("grpc.use_local_subchannel_pool", 1);
  // Retries are ours to make, and gRPC's would keep a copy of each message.
  arguments.SetInt("grpc.enable_retries", 0);
  arguments.SetInt("grpc.keepalive_time_ms", 10'000);
  arguments.SetInt("grpc.keepalive_timeout_ms", 30'000);
  arguments.SetInt("grpc.http2.ping_timeout_ms", 30'000);
  arguments.SetInt("grpc.http2.max_pings_without_data", 0);
  const auto credentials =
      endpoint.has_tls()
          ? grpc::SslCredentials({endpoint.ca_pem, endpoint.key_pem, endpoint.cert_pem})
          : grpc::InsecureChannelCredentials();
  return grpc::CreateCustomChannel(endpoint.address(), credentials, arguments);
}

Heard::Kind kind_of(grpc::StatusCode code) {
  switch (code) {
    case grpc::StatusCode::OK: return Heard::finished;
    case grpc::StatusCode::INVALID_ARGUMENT:
    case grpc::StatusCode::FAILED_PRECONDITION:
    case grpc::StatusCode::RESOURCE_EXHAUSTED: return Heard::unsuited;
    case grpc::StatusCode::UNAUTHENTICATED:
    case grpc::StatusCode::UNIMPLEMENTED: return Heard::denied;
    default: return Heard::broken;
  }
}

std::string flatten(const grpc::ByteBuffer& buffer) {
  std::string bytes;
  std::vector<grpc::Slice> slices;
  if (buffer.Dump(&slices).ok()) {
    bytes.reserve(buffer.Length());
    for (const auto& slice : slices) {
      bytes.append(reinterpret_cast<const char*>(slice.begin()), slice.size());
    }
  }
  return bytes;
}

// gRPC's own monotonic clock, since the wall clock may jump.
gpr_timespec deadline_for(Time until) {
  const auto left = std::chrono::ceil<std::chrono::microseconds>(until - Clock::now());
  if (left.count() <= 0) return gpr_inf_past(GPR_CLOCK_MONOTONIC);
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                      gpr_time_from_micros(left.count(), GPR_TIMESPAN));
}

}  // namespace

struct Stream::Call {
  // Starts whatever operation is due. A read is always under way, so that the end of the stream
  // is seen before a write to a closed socket can lose its status.
  void advance() {
    if (starting || finishing || finished) return;
    if (over) {
      if (!writing && !reading) stream->Finish(&status, begin(finishing));
      return;
    }
    if (outgoing.Valid() && !writing) {
      stream->Write(outgoing, begin(writing));
      outgoing.Clear();
    }
    if (!reading && !received) stream->Read(&incoming, begin(reading));
  }

  void complete(void* tag, bool ok) {
    *static_cast<bool*>(tag) = false;
    if (tag == &finishing) finished = true;
    if (tag == &reading) received = ok;
    // A failed write says only that the read will fail too, perhaps after a last message.
    if (!ok && tag != &writing) over = true;
  }

  // An operation's tag is the flag that says that it is under way.
  static void* begin(bool& operation) { return &(operation = true); }

  grpc::CompletionQueue queue;
  grpc::ClientContext context;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream;
  grpc::ByteBuffer outgoing, incoming;
  grpc::Status status;
  bool starting = false, writing = false, reading = false, finishing = false;
  bool received = false, over = false, finished = false;
};

Stream::Stream(const Endpoint& endpoint, const std::string& method) {
  grpc::GenericStub stub(open_channel(endpoint));
  call_ = std::make_unique<Call>();
  if (!endpoint.token.empty()) {
    call_->context.AddMetadata("authorization", "Bearer " + endpoint.token);
  }
  call_->stream = stub.PrepareCall(&call_->context, method, &call_->queue);
  call_->stream->StartCall(Call::begin(call_->starting));
}

Stream::~Stream() {
  call_->context.TryCancel();
  call_->over = true;
  void* tag;
  bool ok;
  for (call_->advance(); !call_->finished && call_->queue.Next(&tag, &ok); call_->advance()) {
    call_->complete(tag, ok);
  }
  call_->queue.Shutdown();
  while (call_->queue.Next(&tag, &ok)) {
  }
}

void Stream::send(const std::string& message) {
  const grpc::Slice slice(message);
  call_->outgoing = grpc::ByteBuffer(&slice, 1);
  call_->advance();
}

Heard Stream::poll(Time until) {
  Call& call = *call_;
  for (;;) {
    if (call.received && !call.writing) {
      call.received = false;
      return {Heard::message, flatten(call.incoming)};
    }
    if (call.finished) return {kind_of(call.status.error_code()), call.status.error_message()};
    call.advance();
    void* tag;
    bool ok;
    if (call.queue.AsyncNext(&tag, &ok, deadline_for(until)) != grpc::CompletionQueue::GOT_EVENT) {
      return {};
    }
    call.complete(tag, ok);
  }
}

}  // namespace bridge_client::detail
