package harness

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Call is one request on its way through a [Proxy]. A hook decides its fate by
// setting fields; if none does, it passes unchanged.
type Call struct {
	// Broker is the index, in [Proxy.Addrs], of the broker that it was sent to.
	Broker int
	// Edited says that a hook has changed the request, and the broker is to get that.
	Edited bool
	// Answer goes to the client, and the broker never sees the request.
	Answer kmsg.Response
	// Delay holds the response back for so long, and Until until it is closed.
	// The broker has acted by then. As with any slow response, later ones on
	// that connection wait behind it.
	Delay time.Duration
	Until <-chan struct{}
	// Disconnect closes the connection in place of the response, so that the
	// client cannot know the outcome.
	Disconnect bool

	rewrites []func(kmsg.Response)
	// response is empty, and of the kind and version that the request calls for.
	response      kmsg.Response
	correlationID uint32
	received      time.Time
}

// OnResponse lets rewrite see and change the response before the client does.
func (c *Call) OnResponse(rewrite func(kmsg.Response)) { c.rewrites = append(c.rewrites, rewrite) }

type hook struct{ run func(kmsg.Request, *Call) }

// Intercept passes each request of one kind to intercept, until remove is called:
//
//	harness.Intercept(proxy, func(_ *kmsg.EndTxnRequest, call *harness.Call) { call.Disconnect = true })
//
// Hooks run in the order in which they were added, and for several connections
// at once. One that blocks keeps its request from the broker meanwhile. Produce
// and Fetch have their topics' names, even where the wire has only ids.
func Intercept[Request kmsg.Request](p *Proxy, intercept func(Request, *Call)) (remove func()) {
	var kind Request
	key := kind.Key()
	added := &hook{func(request kmsg.Request, call *Call) { intercept(request.(Request), call) }}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.hooks[key] = append(slices.Clone(p.hooks[key]), added)
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.hooks[key] = slices.DeleteFunc(slices.Clone(p.hooks[key]), func(h *hook) bool { return h == added })
	}
}

// Observe shows each request of one kind to observe.
func Observe[Request kmsg.Request](p *Proxy, observe func(Request)) (remove func()) {
	return Intercept(p, func(request Request, _ *Call) { observe(request) })
}

// Answer responds in the broker's place, unless answer returns nil.
func Answer[Request kmsg.Request](p *Proxy, answer func(Request) kmsg.Response) (remove func()) {
	return Intercept(p, func(request Request, call *Call) {
		if response := answer(request); response != nil {
			call.Answer = response
		}
	})
}

// Rewrite lets rewrite see and change each response of one kind.
func Rewrite[Request kmsg.Request, Response kmsg.Response](p *Proxy, rewrite func(Request, Response)) (remove func()) {
	return Intercept(p, func(request Request, call *Call) {
		call.OnResponse(func(response kmsg.Response) { rewrite(request, response.(Response)) })
	})
}

// Delay holds back each response of one kind for as long as delay says.
func Delay[Request kmsg.Request](p *Proxy, delay func(Request) time.Duration) (remove func()) {
	return Intercept(p, func(request Request, call *Call) { call.Delay += delay(request) })
}

// CapVersion makes the brokers offer an API only up to a version. Clients ask
// when they connect; see [Proxy.Disconnect].
func (p *Proxy) CapVersion(key kmsg.Key, highest int16) (remove func()) {
	return Rewrite(p, func(_ *kmsg.ApiVersionsRequest, response *kmsg.ApiVersionsResponse) {
		for i, api := range response.ApiKeys {
			if api.ApiKey == key.Int16() {
				response.ApiKeys[i].MaxVersion = min(api.MaxVersion, highest)
			}
		}
		response.ApiKeys = slices.DeleteFunc(response.ApiKeys, func(api kmsg.ApiVersionsResponseApiKey) bool {
			return api.MaxVersion < api.MinVersion
		})
	})
}

// RemoveAPI makes the brokers offer no version of an API.
func (p *Proxy) RemoveAPI(key kmsg.Key) (remove func()) { return p.CapVersion(key, -1) }

// DelayProduce delays the acknowledgement of each request that writes to a
// topic, or with "" to any.
func (p *Proxy) DelayProduce(topic string, delay time.Duration) (remove func()) {
	return Intercept(p, func(request *kmsg.ProduceRequest, call *Call) {
		if topic == "" || WritesTo(request, topic) {
			call.Delay += delay
		}
	})
}

// WritesTo reports whether a request has records for a topic.
func WritesTo(request *kmsg.ProduceRequest, topic string) bool {
	return slices.ContainsFunc(request.Topics, func(t kmsg.ProduceRequestTopic) bool { return t.Topic == topic })
}

// RefuseProduce fails every write to a topic with an error.
func (p *Proxy) RefuseProduce(topic string, refusal *kerr.Error) (remove func()) {
	return p.RefuseBatches(topic, func([]*kgo.Record) *kerr.Error { return refusal })
}

// RefuseBatches shows judge the records of each batch for a topic, and fails the
// batch if it returns an error. The broker gets only the rest of the request.
func (p *Proxy) RefuseBatches(topic string, judge func([]*kgo.Record) *kerr.Error) (remove func()) {
	return Intercept(p, func(request *kmsg.ProduceRequest, call *Call) {
		i := slices.IndexFunc(request.Topics, func(t kmsg.ProduceRequestTopic) bool { return t.Topic == topic })
		if i < 0 {
			return
		}
		written := &request.Topics[i]
		refused := kmsg.ProduceResponseTopic{Topic: topic, TopicID: written.TopicID}
		written.Partitions = slices.DeleteFunc(written.Partitions, func(batch kmsg.ProduceRequestTopicPartition) bool {
			decoded, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Topic: topic, Partition: batch.Partition},
				&kmsg.FetchResponseTopicPartition{Partition: batch.Partition, RecordBatches: batch.Records}, kgo.DefaultDecompressor(), nil)
			refusal := judge(decoded.Records)
			if refusal != nil {
				answer := kmsg.NewProduceResponseTopicPartition()
				answer.Partition, answer.ErrorCode, answer.BaseOffset = batch.Partition, refusal.Code, -1
				refused.Partitions = append(refused.Partitions, answer)
			}
			return refusal != nil
		})
		if len(refused.Partitions) == 0 {
			return
		}
		if call.Edited = true; len(written.Partitions) == 0 {
			request.Topics = slices.Delete(request.Topics, i, i+1)
		}
		if len(request.Topics) == 0 {
			call.Answer = request.ResponseKind()
		}
		call.OnResponse(func(response kmsg.Response) {
			produced := response.(*kmsg.ProduceResponse)
			if i := slices.IndexFunc(produced.Topics, func(t kmsg.ProduceResponseTopic) bool { return t.Topic == topic }); i >= 0 {
				produced.Topics[i].Partitions = append(produced.Topics[i].Partitions, refused.Partitions...)
			} else {
				produced.Topics = append(produced.Topics, refused)
			}
		})
	})
}
