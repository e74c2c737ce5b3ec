"""The weighted mean, which is what a streaming aggregator does unless it says otherwise."""

from fedreg.protocol import StreamingAggregator


class WeightedMean(StreamingAggregator):
    """The mean of the updates, weighted as the clients say."""

    weighted = True
