package harness

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// handleRequest runs the hooks on a request, fills in call, and returns what to
// send to the broker.
func (p *Proxy) handleRequest(frame []byte, call *Call) ([]byte, error) {
	reader := kbin.Reader{Src: frame[4:]}
	key, version := reader.Int16(), reader.Int16()
	call.correlationID = reader.Uint32()
	clientID := reader.NullableString()
	request := kmsg.RequestForKey(key)
	if request == nil || !reader.Ok() {
		return nil, fmt.Errorf("a request with the key %d cannot be read", key)
	}
	p.counts[key].Add(1)
	request.SetVersion(version)
	call.response = request.ResponseKind()
	if request.IsFlexible() {
		kmsg.SkipTags(&reader)
	}
	body := reader.Src

	p.mu.Lock()
	hooks := p.hooks[key]
	p.mu.Unlock()
	// Decoding does not copy records, so it costs little even for Produce.
	if len(hooks) > 0 || key == kmsg.Produce.Int16() {
		if err := request.ReadFrom(body); err != nil {
			return nil, err
		}
		p.nameTopics(request)
	}
	for _, hook := range hooks {
		hook.run(request, call)
	}
	if produce, ok := request.(*kmsg.ProduceRequest); ok && produce.Acks == 0 {
		call.response = nil
	}

	if replaced := p.clientID.Load(); replaced != nil {
		clientID = replaced
	} else if !call.Edited {
		return frame, nil
	}
	const beforeClientID = 12 // the size, key, version and correlation id
	frame = kbin.AppendNullableString(slices.Clone(frame[:beforeClientID]), clientID)
	if request.IsFlexible() {
		frame = append(frame, 0) // no tags
	}
	if call.Edited {
		return withSize(request.AppendTo(frame)), nil
	}
	return withSize(append(frame, body...)), nil
}

// handleResponse returns what to send to the client, given the broker's response.
func (p *Proxy) handleResponse(frame []byte, call *Call) ([]byte, error) {
	response := call.response
	// A client reads ApiVersions before it knows whether the broker has tags.
	headerHasTags := response.IsFlexible() && response.Key() != kmsg.ApiVersions.Int16()
	if call.Answer != nil {
		call.Answer.SetVersion(response.GetVersion())
		response = call.Answer
	} else {
		if len(call.rewrites) == 0 && !mayNameBrokers(response) {
			return frame, nil
		}
		reader := kbin.Reader{Src: frame[4:]}
		if reader.Uint32() != call.correlationID {
			return nil, errors.New("a response is out of order")
		}
		if headerHasTags {
			kmsg.SkipTags(&reader)
		}
		if peek := reader; response.Key() == kmsg.ApiVersions.Int16() && peek.Int16() == kerr.UnsupportedVersion.Code {
			return frame, nil // it is in version 0, and the client will ask again
		}
		if err := response.ReadFrom(reader.Src); err != nil {
			return nil, err
		}
		p.nameTopics(response)
		endpoints := endpointsOf(response)
		if len(call.rewrites) == 0 && len(endpoints) == 0 {
			return frame, nil
		}
		if err := p.advertise(endpoints); err != nil {
			return nil, err
		}
	}
	for _, rewrite := range call.rewrites {
		rewrite(response)
	}
	frame = binary.BigEndian.AppendUint32(make([]byte, 4, 8+len(frame)), call.correlationID)
	if headerHasTags {
		frame = append(frame, 0)
	}
	return withSize(response.AppendTo(frame)), nil
}

func withSize(frame []byte) []byte {
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	return frame
}

// endpoint points to a broker's address within a response.
type endpoint struct {
	host *string
	port *int32
}

func mayNameBrokers(response kmsg.Response) bool {
	switch kmsg.Key(response.Key()) {
	case kmsg.Metadata, kmsg.FindCoordinator, kmsg.DescribeCluster, kmsg.Produce, kmsg.Fetch, kmsg.ShareFetch, kmsg.ShareAcknowledge:
		return true
	default:
		return false
	}
}

func endpointsOf(response kmsg.Response) (endpoints []endpoint) {
	add := func(host *string, port *int32) {
		if *port > 0 { // an error comes with no address
			endpoints = append(endpoints, endpoint{host, port})
		}
	}
	switch r := response.(type) {
	case *kmsg.MetadataResponse:
		for i := range r.Brokers {
			add(&r.Brokers[i].Host, &r.Brokers[i].Port)
		}
	case *kmsg.FindCoordinatorResponse:
		add(&r.Host, &r.Port)
		for i := range r.Coordinators {
			add(&r.Coordinators[i].Host, &r.Coordinators[i].Port)
		}
	case *kmsg.DescribeClusterResponse:
		for i := range r.Brokers {
			add(&r.Brokers[i].Host, &r.Brokers[i].Port)
		}
	case *kmsg.ProduceResponse:
		for i := range r.Brokers {
			add(&r.Brokers[i].Host, &r.Brokers[i].Port)
		}
	case *kmsg.FetchResponse:
		for i := range r.Brokers {
			add(&r.Brokers[i].Host, &r.Brokers[i].Port)
		}
	case *kmsg.ShareFetchResponse:
		for i := range r.NodeEndpoints {
			add(&r.NodeEndpoints[i].Host, &r.NodeEndpoints[i].Port)
		}
	case *kmsg.ShareAcknowledgeResponse:
		for i := range r.NodeEndpoints {
			add(&r.NodeEndpoints[i].Host, &r.NodeEndpoints[i].Port)
		}
	}
	return endpoints
}

// advertise replaces brokers' addresses with the proxy's.
func (p *Proxy) advertise(endpoints []endpoint) error {
	for _, e := range endpoints {
		b, err := p.brokerAt(net.JoinHostPort(*e.host, strconv.Itoa(int(*e.port))))
		if err != nil {
			return err
		}
		*e.host, *e.port = b.addr.IP.String(), int32(b.addr.Port)
	}
	return nil
}

// nameTopics learns topics' names from Metadata, and fills them in where a
// request or a response has only ids.
func (p *Proxy) nameTopics(message any) {
	fill := func(name *string, id [16]byte) {
		if known, ok := p.topics.Load(id); ok && *name == "" {
			*name = known.(string)
		}
	}
	switch m := message.(type) {
	case *kmsg.MetadataResponse:
		for _, topic := range m.Topics {
			if topic.Topic != nil {
				p.topics.Store(topic.TopicID, *topic.Topic)
			}
		}
	case *kmsg.ProduceRequest:
		for i := range m.Topics {
			fill(&m.Topics[i].Topic, m.Topics[i].TopicID)
		}
	case *kmsg.ProduceResponse:
		for i := range m.Topics {
			fill(&m.Topics[i].Topic, m.Topics[i].TopicID)
		}
	case *kmsg.FetchRequest:
		for i := range m.Topics {
			fill(&m.Topics[i].Topic, m.Topics[i].TopicID)
		}
	case *kmsg.FetchResponse:
		for i := range m.Topics {
			fill(&m.Topics[i].Topic, m.Topics[i].TopicID)
		}
	}
}
