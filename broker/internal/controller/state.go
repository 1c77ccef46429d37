// Package controller decides what the cluster looks like, and shows each node
// what was decided.
//
// One node at a time holds a Controller, which is the only writer of topics,
// leaders and settings. It keeps nothing in memory: it reads the store, decides
// and writes back under its epoch, so a successor needs no hand-over. Every
// node follows the store in a View.
//
// The store holds JSON under these keys:
//
//	cluster/id                 the cluster's id
//	cluster/controller         the controller's node id (ephemeral)
//	cluster/controller-epoch   empty; its version is the epoch
//	cluster/next-producer-id   the first id of the next block
//	nodes/SLOT                 the id of the node in DIR/node-SLOT
//	brokers/ID                 a live node's address (ephemeral)
//	settings/ID                a node's dynamic settings; settings/default for all
//	topics/NAME                id, settings and number of partitions
//	partitions/NAME/N          replicas, leader, leader epoch and ISR
//	deleted/TOPIC-ID           a deleted topic whose files may remain
package controller

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/ottla/ottla/broker/internal/store"
)

const (
	clusterDir    = "cluster"
	nodesDir      = "nodes"
	brokersDir    = "brokers"
	settingsDir   = "settings"
	topicsDir     = "topics"
	partitionsDir = "partitions"
	deletedDir    = "deleted"

	clusterIDKey  = clusterDir + "/id"
	controllerKey = clusterDir + "/controller"
	producerIDKey = clusterDir + "/next-producer-id"
)

// NoNode stands for a leader or controller that does not exist.
const NoNode int32 = -1

// AllNodes is the scope of the dynamic settings that apply to every node.
const AllNodes = "default"

// Broker is a live node.
type Broker struct {
	ID   int32  `json:"id"`
	Host string `json:"host"`
	Port int32  `json:"port"`
	Rack string `json:"rack,omitempty"`
}

// Topic is the state of a topic at one moment. It is never modified.
type Topic struct {
	Name       string
	ID         [16]byte
	Configs    map[string]string
	Partitions []Partition
}

// Partition says who holds and who leads a partition.
type Partition struct {
	Replicas    []int32 `json:"replicas"`
	Leader      int32   `json:"leader"`
	LeaderEpoch int32   `json:"leader_epoch"`
	ISR         []int32 `json:"isr"`
}

type topicRecord struct {
	ID         textID            `json:"id"`
	Partitions int32             `json:"partitions"`
	Configs    map[string]string `json:"configs,omitempty"`
}

// textID is a topic id that is stored as Kafka prints it.
type textID [16]byte

func (id textID) String() string { return base64.RawURLEncoding.EncodeToString(id[:]) }

func (id textID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

func (id *textID) UnmarshalText(text []byte) error {
	raw, err := base64.RawURLEncoding.DecodeString(string(text))
	if err != nil || len(raw) != len(id) {
		return fmt.Errorf("%q is not a topic id", text)
	}
	copy(id[:], raw)
	return nil
}

func topicKey(name string) string { return topicsDir + "/" + name }

func partitionKey(topic string, index int32) string {
	return partitionsDir + "/" + topic + "/" + strconv.Itoa(int(index))
}

func parsePartitionKey(key string) (topic string, index int32, err error) {
	_, name := store.Split(key)
	topic, number, _ := strings.Cut(name, "/")
	parsed, err := strconv.ParseUint(number, 10, 31)
	if err != nil {
		return "", 0, fmt.Errorf("the cluster store has the malformed key %q", key)
	}
	return topic, int32(parsed), nil
}

func put(key string, version store.Version, value any) store.Op {
	encoded, err := json.Marshal(value)
	if err != nil {
		panic(err) // the types of this package always encode
	}
	return store.Op{Key: key, Value: encoded, Version: version}
}

func decode[T any](e store.Entry) (value T, err error) {
	if e.Version == store.Absent {
		return value, nil
	}
	if err := json.Unmarshal(e.Value, &value); err != nil {
		return value, fmt.Errorf("the cluster store's entry %s is malformed: %w", e.Key, err)
	}
	return value, nil
}

// get returns the zero value and store.Absent for a missing key.
func get[T any](ctx context.Context, session store.Session, key string) (value T, version store.Version, err error) {
	e, err := session.Get(ctx, key)
	if err != nil {
		return value, store.Absent, err
	}
	value, err = decode[T](e)
	return value, e.Version, err
}
