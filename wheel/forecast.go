package wheel

// Len returns the number of items, including dead ones that are not cleaned away yet.
func (w *Wheel) Len() int64 { return w.count }

// Spread tells visit roughly when the items that are due before end come due:
// count of them from start on, within widthMs. The width grows with the distance
// from now. Like [Wheel.Len], it includes some dead items.
func (w *Wheel) Spread(end int64, visit func(start, widthMs, count int64)) {
	for _, s := range w.slots {
		width := s.width() / int64(len(s.counts))
		for part, count := range s.counts {
			start := s.start + int64(part)*width
			if start >= end {
				break
			}
			if count > 0 {
				visit(start, width, int64(count))
			}
		}
	}
}
