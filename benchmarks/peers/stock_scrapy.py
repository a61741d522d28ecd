"""A CrawlSpider as Scrapy's manual writes one: `scrapy runspider stock_scrapy.py -a url=URL -O FILE`."""

from urllib.parse import urlsplit

from scrapy.http import HtmlResponse
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule


class StockSpider(CrawlSpider):
    name = "stock"
    rules = (Rule(LinkExtractor(), callback="parse_start_url", follow=True),)

    def __init__(self, url, **kwargs):
        super().__init__(**kwargs)
        self.start_urls, self.allowed_domains = [url], [urlsplit(url).hostname]

    def parse_start_url(self, response):
        if isinstance(response, HtmlResponse):
            links = response.css("a::attr(href)").getall()
            yield {"url": response.url, "title": response.css("title::text").get(), "links": links}
