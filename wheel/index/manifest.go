package index

import (
	"bytes"

	"example.com/kdelay/wheel/internal/blob"
)

// Runs returns how many runs [Index.AppendTo] lists.
func (x *Index) Runs() int { return len(x.runs) }

// AppendTo lists the runs in a manifest. [Index.Flush] must come first.
func (x *Index) AppendTo(out []byte) []byte {
	for _, r := range x.runs {
		out = blob.AppendInts(out, int64(r.count))
		out = blob.AppendRef(out, &r.filterBlob)
		out = blob.AppendInts(out, int64(len(r.blocks)))
		for _, b := range r.blocks {
			out = blob.AppendRef(out, &b.Ref)
			out = blob.AppendInts(out, int64(b.first.High), int64(b.first.Low), int64(b.buckets), int64(b.bucketShift))
		}
	}
	return out
}

// Load reads so many runs from a manifest.
func (x *Index) Load(in *blob.Reader, runs int64) {
	for range runs {
		r := &run{count: int(in.Int()), filterBlob: in.Ref()}
		x.blobs.View(&r.filterBlob, func(data []byte) error { r.filter = bytes.Clone(data); return nil })
		for range in.Int() {
			b := &block{Ref: in.Ref(), first: Key{uint64(in.Int()), uint64(in.Int())}, buckets: int(in.Int()), bucketShift: int(in.Int())}
			r.blocks, r.bytes = append(r.blocks, b), r.bytes+b.Size
		}
		x.runs = append(x.runs, r)
	}
}
