package mskiam_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
	"github.com/ottla/ottla/sasl/mskiam"
)

// startMSK stands in for a broker on loopback that lets one key id in. The signatures are checked in interop.
func startMSK(t *testing.T, allowed string) (addr string) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	var running sync.WaitGroup
	t.Cleanup(func() {
		listener.Close()
		running.Wait()
	})
	running.Go(func() {
		for socket, err := listener.Accept(); err == nil; socket, err = listener.Accept() {
			running.Go(func() { serveMSK(socket, allowed) })
		}
	})
	return listener.Addr().String()
}

func serveMSK(socket net.Conn, allowed string) {
	defer socket.Close()
	loggedIn := false
	for frame, err := wire.ReadFrame(socket, nil, 1<<20); err == nil; frame, err = wire.ReadFrame(socket, nil, 1<<20) {
		header, req, body, err := wire.ParseRequestHeader(frame)
		must(0, errors.Join(err, req.ReadFrom(body)))
		reply := req.ResponseKind()
		switch resp := reply.(type) {
		case *kmsg.ApiVersionsResponse:
			for key, newest := range map[kmsg.Key]int16{kmsg.Metadata: 12, kmsg.SASLHandshake: 1, kmsg.SASLAuthenticate: 2} {
				resp.ApiKeys = append(resp.ApiKeys, kmsg.ApiVersionsResponseApiKey{ApiKey: key.Int16(), MaxVersion: newest})
			}
		case *kmsg.SASLHandshakeResponse:
			if req.(*kmsg.SASLHandshakeRequest).Mechanism != "AWS_MSK_IAM" {
				return
			}
		case *kmsg.SASLAuthenticateResponse:
			var fields map[string]string
			must(0, json.Unmarshal(req.(*kmsg.SASLAuthenticateRequest).SASLAuthBytes, &fields))
			loggedIn = strings.HasPrefix(fields["x-amz-credential"], allowed+"/") && fields["host"] == "127.0.0.1"
			resp.SASLAuthBytes = []byte(`{"version":"2020_10_22","request-id":"1"}`)
			if !loggedIn {
				resp.ErrorCode, resp.ErrorMessage = int16(protocol.ErrSASLAuthenticationFailed), new("[1]: Access denied")
			}
		case *kmsg.MetadataResponse:
			if !loggedIn {
				return
			}
			resp.Brokers = []kmsg.MetadataResponseBroker{{Host: "127.0.0.1", Port: int32(socket.LocalAddr().(*net.TCPAddr).Port)}}
		}
		_, _ = socket.Write(must(wire.AppendResponse(nil, reply, header.CorrelationID)))
	}
}

func TestAConfigPrintsWithoutItsKeys(t *testing.T) {
	cfg := mskiam.Config{Credentials: credentials.NewStaticCredentialsProvider("KEY", "made-up-secret", "")}
	if printed := fmt.Sprintf("%+v %#[1]v %s", cfg, must(json.Marshal(cfg))); strings.Contains(printed, "made-up-secret") {
		t.Errorf("got %s", printed)
	}
}

func TestAClientLogsInOrIsToldWhatToCheck(t *testing.T) {
	addr := startMSK(t, "GOOD")
	connect := func(key string) error {
		keys := credentials.NewStaticCredentialsProvider(key, "made-up-secret", "")
		client, err := ottla.Connect(t.Context(), ottla.Config{Brokers: []string{addr}, SASL: mskiam.New(mskiam.Config{Region: "eu-west-1", Credentials: keys})})
		if err != nil {
			return err
		}
		return client.Close()
	}
	if err := connect("GOOD"); err != nil {
		t.Error(err)
	}
	err := connect("OTHER")
	if !errors.Is(err, protocol.ErrSASLAuthenticationFailed) || !strings.Contains(fmt.Sprint(err), `Access denied"; check that the IAM policy allows kafka-cluster:Connect`) {
		t.Errorf("got %v", err)
	}
}
