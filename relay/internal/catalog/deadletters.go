package catalog

import "strings"

const receiptSuffix = "-redriven"

// ReceiptTopic names the topic of a dead-letter topic's redrive receipts.
func ReceiptTopic(deadLetterTopic string) string { return deadLetterTopic + receiptSuffix }

// DeadLetterTopic returns where a delay topic's dead letters go. For another
// topic it returns "", unless all share one.
func (r Rules) DeadLetterTopic(delayTopic string) string {
	if r.DeadLetters.Fixed() {
		return string(r.DeadLetters)
	}
	if _, v, ok := r.route(delayTopic); ok {
		return r.DeadLetters.fill(v)
	}
	return ""
}

// IsDeadLetterTopic reports whether the dead letters of some delay topic, which need
// not exist, go to a topic. Matching DeadLetters is not enough: prod.shop.delay.dead
// matches prod.{team}.dead, but prod.{team}.delay.{name} has no team shop.delay.
func (r Rules) IsDeadLetterTopic(topic string) bool {
	v, ok := r.DeadLetters.match(topic)
	if !ok || r.DeadLetters.Fixed() {
		return ok
	}
	for _, route := range r.Routes {
		first, v, _ := r.firstMatch(route.Source.fill(v))
		if _, _, loops := r.firstMatch(first.Target.fill(v)); !loops && r.DeadLetters.fill(v) == topic {
			return !r.isReceiptTopic(topic)
		}
	}
	return false
}

func (r Rules) isReceiptTopic(topic string) bool {
	deadLetters, ok := strings.CutSuffix(topic, receiptSuffix)
	return ok && r.IsDeadLetterTopic(deadLetters)
}

// namedLikeDeadLetters goes by the pattern alone, and takes in the topics of receipts.
func (r Rules) namedLikeDeadLetters(topic string) bool {
	deadLetters, receipts := strings.CutSuffix(topic, receiptSuffix)
	return r.DeadLetters.matches(topic) || receipts && r.DeadLetters.matches(deadLetters)
}
