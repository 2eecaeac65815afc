package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "example.com/postern-go/gen/postern/v1"
)

const workers = 8

// bill is where your work goes. It may run twice for one record. Stop once ctx ends: another worker may have it.
func bill(ctx context.Context, record *pb.ConsumedRecord) error {
	var order struct {
		Total  json.Number
		WorkMs int64 `json:"work_ms"`
	}
	if err := json.Unmarshal(record.Value, &order); err != nil {
		return err
	}
	if order.Total == "" {
		return errors.New("the order has no total")
	}
	if !sleep(ctx, time.Duration(order.WorkMs)*time.Millisecond) { // Stands for a slow call.
		return ctx.Err()
	}
	_, err := fmt.Printf("billed %s %s\n", record.Key, order.Total)
	return err
}

type consumer struct {
	client       pb.ConsumerServiceClient
	topic, group string
}

// run bills orders until ctx ends. The gateway lends a key to one worker at a time, which keeps its order.
func (c consumer) run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	failures := make([]error, workers)
	var running sync.WaitGroup
	for worker := range workers {
		running.Go(func() {
			failures[worker] = c.work(ctx)
			stop() // One worker's failure stops them all.
		})
	}
	running.Wait()
	return cmp.Or(failures...)
}

// work opens a new stream whenever one ends, as it does when the gateway restarts.
func (c consumer) work(ctx context.Context) error {
	for ctx.Err() == nil {
		if err := c.stream(ctx); retriable(err) {
			log.Print("trying again: ", err)
		} else if err != io.EOF {
			return err
		}
		sleep(ctx, time.Second)
	}
	return nil
}

func (c consumer) stream(ctx context.Context) error {
	// The stream outlives ctx, since the gateway counts an attempt against the records of one that is cancelled.
	streamCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	stream, err := c.client.Consume(streamCtx)
	if err != nil {
		return err
	}
	// One record at a time, so that none spends its lease waiting behind a slow one.
	one := proto.Uint32(1)
	open := &pb.Open{Group: c.group, Topics: []string{c.topic}, MaxRecords: one, WindowRecords: one}
	// When Send fails, the next Recv says why.
	_ = stream.Send(&pb.ConsumeRequest{Request: &pb.ConsumeRequest_Open{Open: open}})

	// To stop, finish the record in hand and close our side. The gateway releases any other, and ends the stream.
	var working sync.Mutex
	defer context.AfterFunc(ctx, func() {
		working.Lock()
		defer working.Unlock()
		stream.CloseSend()
	})()

	for {
		event, err := stream.Recv()
		if err != nil {
			return err
		}
		working.Lock()
		if batch := event.GetBatch(); batch != nil && ctx.Err() == nil {
			c.handle(batch.Records[0], time.Duration(batch.LeaseMs)*time.Millisecond)
		}
		working.Unlock()
	}
}

func (c consumer) handle(record *pb.ConsumedRecord, lease time.Duration) {
	held, drop := context.WithCancel(context.Background())
	var keeper sync.WaitGroup
	keeper.Go(func() {
		defer drop()
		for left := lease; left > 0 && sleep(held, left/3); {
			left = c.settle(&pb.SettleRequest{Extend: []*pb.Extend{{Receipt: record.Receipt}}}, lease)
		}
	})
	err := bill(held, record)
	lost := held.Err() != nil
	drop()
	keeper.Wait()

	if err == nil {
		c.settle(&pb.SettleRequest{Ack: []string{record.Receipt}}, lease)
	} else if !lost {
		log.Printf("attempt %d at offset %d failed: %v", record.Attempt, record.Offset, err)
		c.settle(&pb.SettleRequest{Retry: []*pb.Retry{{Receipt: record.Receipt, Reason: err.Error()}}}, lease)
	}
}

// settle returns the time that an extension was given: none if the record is no longer ours, or may not be.
func (c consumer) settle(request *pb.SettleRequest, lease time.Duration) time.Duration {
	ctx, cancel := context.WithTimeout(context.Background(), lease/2)
	defer cancel()
	request.Group = c.group
	answer, err := c.client.Settle(ctx, request)
	for retriable(err) && sleep(ctx, 200*time.Millisecond) {
		answer, err = c.client.Settle(ctx, request)
	}
	switch {
	case err != nil:
		log.Print("not settled, so the record may come again: ", err)
		return 0
	case len(answer.Stale) > 0:
		log.Print("the receipt is stale: ", answer.Stale[0].Reason)
		return 0
	case len(answer.Shortened) > 0: // A rebalance leaves less time than was asked for.
		return time.Duration(answer.Shortened[0].LeaseMs) * time.Millisecond
	}
	return lease
}

// retriable goes by the gateway's word where there is one. Without it, the connection failed.
func retriable(err error) bool {
	if info := errorInfo(err); info != nil {
		return info.Metadata["retriable"] == "true"
	}
	return status.Code(err) == codes.Unavailable
}

// sleep reports whether ctx lasted that long.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
	return ctx.Err() == nil
}
