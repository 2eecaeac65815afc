//! The fixed names of the calls, so that no path that a caller makes up becomes a label.

use http::Method;

macro_rules! calls {
    (
        both { $($rest:ident $twin:ident $name:literal: $path:pat, $method:literal;)+ }
        $($single:ident: $api:literal $call:literal;)+
    ) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Call { $($rest, $twin,)+ $($single,)+ }

        /// The API and the name of each call.
        pub const LABELS: &[[&str; 2]] = &[$(["rest", $name], ["grpc", $name],)+ $([$api, $call],)+];

        /// By the segments after `/v1/`, with `_` for a name.
        fn rest(segments: &[&str]) -> Option<Call> {
            match segments { $($path => Some(Call::$rest),)+ _ => None }
        }

        fn grpc(method: &str) -> Option<Call> {
            match method { $($method => Some(Call::$twin),)+ _ => None }
        }
    };
}

calls! {
    both {
        RestProduce GrpcProduce "produce": ["topics", _, "records" | "raw"], "Produce";
        RestReceive GrpcReceive "receive": ["groups", _, "receive"], "Receive";
        RestSettle GrpcSettle "settle": ["groups", _, "settle"], "Settle";
        RestTransact GrpcTransact "transact": ["transactions"], "Transact";
        RestRead GrpcRead "read": ["topics", _, "read"], "Read";
        RestTopics GrpcTopics "list_topics": ["topics"], "ListTopics";
        RestTopic GrpcTopic "describe_topic": ["topics", _], "DescribeTopic";
        RestGroups GrpcGroups "list_groups": ["groups"], "ListGroups";
        RestGroup GrpcGroup "describe_group": ["groups", _], "DescribeGroup";
        RestLeave GrpcLeave "leave": ["groups", _, "leave"], "Leave";
        RestPause GrpcPause "pause": ["groups", _, "pause"], "Pause";
        RestResume GrpcResume "resume": ["groups", _, "resume"], "Resume";
        RestSeek GrpcSeek "seek": ["groups", _, "seek"], "Seek";
        RestSkip GrpcSkip "skip": ["groups", _, "skip"], "Skip";
        RestRedrive GrpcRedrive "redrive": ["groups", _, "redrive"], "Redrive";
        RestDiscard GrpcDiscard "discard": ["groups", _, "discard"], "Discard";
        RestLetters GrpcLetters "list_dead_letters": ["groups", _, "dead-letters"], "ListDeadLetters";
    }
    RestCreateTopic: "rest" "create_topic";
    GrpcCreateTopic: "grpc" "create_topic";
    ProduceStream: "grpc" "produce_stream";
    Consume: "grpc" "consume";
    GrpcOther: "grpc" "other";
    CompatProduce: "compat" "produce";
    CompatPoll: "compat" "poll";
    CompatOther: "compat" "other";
    Push: "push" "deliver";
    Page: "rest" "status_page";
    Unknown: "rest" "other";
}

impl Call {
    pub fn of(method: &Method, path: &str) -> Self {
        let (mut segments, mut count) = ([""; 8], 0);
        for (slot, segment) in segments.iter_mut().zip(path.as_bytes().split(|&byte| byte == b'/').skip(1)) {
            (*slot, count) = (str::from_utf8(segment).unwrap_or_default(), count + 1);
        }
        match &segments[..count] {
            ["v1", "topics"] if method == Method::POST => Self::RestCreateTopic,
            ["v1", tail @ ..] => rest(tail).unwrap_or(Self::Unknown),
            [service, method] if service.starts_with("postern.v1.") => match *method {
                "ProduceStream" => Self::ProduceStream,
                "CreateTopic" => Self::GrpcCreateTopic,
                "Consume" => Self::Consume,
                unary => grpc(unary).unwrap_or(Self::GrpcOther),
            },
            [service, _] if service.starts_with("grpc.") => Self::GrpcOther,
            [""] => Self::Page,
            ["topics", ..] | ["v3", _, _, _, _, "records" | "records:batch", ..] if method == Method::POST => {
                Self::CompatProduce
            }
            ["consumers", _, "instances", _, "records" | "topics", ..] => Self::CompatPoll,
            ["topics" | "consumers" | "brokers" | "v3", ..] => Self::CompatOther,
            _ => Self::Unknown,
        }
    }

    pub fn is_stream(self) -> bool {
        matches!(self, Self::ProduceStream | Self::Consume | Self::GrpcRead)
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    #[test]
    fn every_grpc_method_has_its_own_name() {
        let files = prost_types::FileDescriptorSet::decode(crate::api::grpc::proto::DESCRIPTORS).unwrap().file;
        let services: Vec<_> = files.iter().flat_map(|file| &file.service).collect();
        assert_eq!(services.len(), 3);
        for (service, method) in services.iter().flat_map(|it| it.method.iter().map(move |method| (it, method))) {
            let call = Call::of(&Method::POST, &format!("/postern.v1.{}/{}", service.name(), method.name()));
            let [api, name] = LABELS[call as usize];
            assert_eq!((api, name.replace('_', "")), ("grpc", method.name().to_lowercase()));
            assert_eq!(call.is_stream(), method.server_streaming());
        }
    }
}
