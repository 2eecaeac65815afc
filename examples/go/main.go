// Postern-go produces and consumes on Postern's two gRPC streams.
package main

import (
	"cmp"
	"context"
	"errors"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	pb "example.com/postern-go/gen/postern/v1"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		log.Fatalln(errorInfo(err).GetReason(), err)
	}
}

// errorInfo has the reason for an error that came from the gateway, and is nil for any other.
func errorInfo(err error) *errdetails.ErrorInfo {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			return info
		}
	}
	return nil
}

func run(args []string) error {
	// By default gRPC would wait up to two minutes to try a gateway that has been down for long.
	reconnect := backoff.DefaultConfig
	reconnect.MaxDelay = time.Second
	conn, err := grpc.NewClient(cmp.Or(os.Getenv("SIDECAR_GRPC"), "127.0.0.1:8083"),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: 20 * time.Second}),
		// A record may be as large as the gateway's limits.request_bytes, which is above gRPC's default.
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(32<<20)))
	if err != nil {
		return err
	}
	defer conn.Close()

	switch {
	case len(args) == 2 && args[0] == "produce":
		return produce(context.Background(), pb.NewProducerServiceClient(conn), args[1], os.Stdin)
	case len(args) == 3 && args[0] == "consume":
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		return consumer{pb.NewConsumerServiceClient(conn), args[1], args[2]}.run(ctx)
	}
	return errors.New("usage: postern-go produce TOPIC | postern-go consume TOPIC GROUP")
}
